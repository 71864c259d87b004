"""HTML and JSON reports.

`builder` applies the suppression rules to `ReportInputs` and produces the JSON values. The sentences and the page are
derived from those values alone, so they cannot reveal a suppressed group.
"""
