"""MCMC. Nothing here may see a ``Posterior``, or agreement with one would prove nothing.

``sample`` takes the arguments, and ``choice`` picks a sampler, with ``mode_check`` to tell whether
NUTS will do. ``collapsed`` samples only the outer variables. ``tempering`` never collapses: it runs
a ladder of densities from an easy one to the posterior, and ``moves`` explores each of them.
"""
