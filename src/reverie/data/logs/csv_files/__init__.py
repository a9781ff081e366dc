"""Reading CSV files as spreadsheets and loggers write them."""
