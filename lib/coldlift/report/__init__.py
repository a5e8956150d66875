"""The HTML report of a published day: its data, findings, charts and page."""
