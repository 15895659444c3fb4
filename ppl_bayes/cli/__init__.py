"""The `ppl-bayes` command and its HTML pages. No mathematics lives here."""
