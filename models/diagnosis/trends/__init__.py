"""Data for trends and charts: defect sizes, trend estimates, waterfalls and plots."""
