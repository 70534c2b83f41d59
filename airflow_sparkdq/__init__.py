"""Data quality checks for Spark data in Apache Airflow."""

__version__ = "0.2.0"
