#!/usr/bin/env bash
# Installs the last commit with no extras, from a wheel and from a git URL, and uses each elsewhere.
set -euo pipefail
source=$(cd "$(dirname "$0")/.." && pwd)
python=${PYTHON:-python3}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

"$python" -m pip wheel --quiet --no-deps "git+file://$source"
for origin in "$scratch"/*.whl "git+file://$source"; do
    "$python" -m venv --clear env
    env/bin/pip install --quiet "$origin"
    env/bin/reverie train carracing --iterations 3 --out run --fresh --set eval.episodes=2 \
        --set env.max_steps=100
    test -s run/report.html
    test -s "$(env/bin/reverie watch zoo:carracing --set env.max_steps=100)"
    env/bin/reverie train auto --env CartPole-v1 --iterations 2 --out auto --fresh
    env/bin/reverie report run auto --plot curves.pdf
    env/bin/reverie play zoo:doom-dreamer --no-browser >address &
    until [ -s address ]; do kill -0 $! && sleep 1 || exit 1; done
    env/bin/python -c 'import sys, urllib.request as web
for name in "", "play.js", "plots.js", "play.css":
    web.build_opener(web.ProxyHandler({})).open(sys.argv[1] + name)' "$(cat address)"
    kill $!
    wait $! || [ $? = 130 ]
    rm address
    echo "Works: $origin"
done
