"""Any environment behind one vector interface."""
