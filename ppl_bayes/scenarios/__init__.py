"""The lectures' scenarios: their questions, claims and figures, on the public interface only."""
