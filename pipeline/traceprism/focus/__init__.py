"""The part of a run that the headline and the findings are about."""
