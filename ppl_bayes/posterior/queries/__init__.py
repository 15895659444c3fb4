"""The questions that a ``Posterior`` answers: exactly if it can, and else from its own draws."""
