"""Any environment behind one vector interface, and the codecs between its spaces and networks."""
