"""Self-contained HTML pages: of a run, a scaling study, a comparison and a sweep."""
