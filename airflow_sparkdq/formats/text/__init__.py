"""CSV and JSON. Spark's file readers can drop, cut or misread a record without a word, so we start from lines."""
