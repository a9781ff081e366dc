"""HTML pages, built from what run folders hold. Nothing here plays an episode."""

import logging

# Matplotlib warns if it cannot keep its list of fonts, which costs only time.
logging.getLogger("matplotlib").addFilter(lambda line: "cache_dir" not in line.funcName)
logging.getLogger("matplotlib.font_manager").addFilter(lambda line: "cache" not in str(line.msg))
