"""Every result, declared once: what the stages return, what `summary.json` holds and what the public API gives.

Each is a `TypedDict`, so at run time it is the plain mapping that JSON stores. A field is written as
`Annotated[type, "meaning"]`, and `reference.py` turns those meanings into the manual's tables. The command line reads
these modules, so they import nothing costly.

To add a field to the summary:
1. Declare it in its topic's module.
2. Give it a value for the summaries of earlier releases, in `upgrade.py`.
3. Rewrite the manual: `python -m traceprism.model.results.reference docs/outputs.md`.
"""
