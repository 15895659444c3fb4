"""What happens to each variable of a model, as a record that can be printed."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from ppl_bayes.base.words import count_text, plural
from ppl_bayes.collapse.groups import Group
from ppl_bayes.graph.expressions.structure import Scope
from ppl_bayes.graph.factors import Domains
from ppl_bayes.graph.pymc.sites import Sites


@dataclass(frozen=True)
class Step:
    """Some sites leave the model, by a ``verb`` such as "summed" and a ``method``, given others."""

    sites: Scope
    verb: str
    method: str
    given: Scope = ()


@dataclass(frozen=True)
class Plan:
    """The steps in the order in which they are taken, innermost first."""

    sites: Sites
    steps: tuple[Step, ...]

    def __str__(self) -> str:
        return "\n".join(map(self._line, self.steps))

    def _line(self, step: Step) -> str:
        count = len(step.sites)
        size = f" ({count:,} elements)" if count > len(set(self._variables(step.sites))) else ""
        given = f", given {self.sites.names(step.given)}" if step.given else ""
        return f"{self.sites.names(step.sites)}{size}: {step.verb} {step.method}{given}."

    def _variables(self, sites: Scope) -> Iterator[str]:
        return (self.sites.variable_of[site].name for site in sites)


def integration_steps(sites: Sites, methods: Iterable[tuple[str, Group]]) -> list[Step]:
    """One step for all the groups that take the same variables by the same method."""
    alike = defaultdict(list)
    for method, group in methods:
        names = frozenset(sites.variable_of[site].name for site in group.sites)
        alike[names, method].append(group)
    return [
        Step(
            _union(group.sites for group in groups),
            "integrated",
            method + (f", in {len(groups):,} separate groups" if len(groups) > 1 else ""),
            _union(group.scope for group in groups),
        )
        for (_, method), groups in alike.items()
    ]


def summation_steps(
    domains: Domains, method: str, cut: Sequence[int], given: Scope = ()
) -> list[Step]:
    """For the discrete sites, of which those in ``cut`` have lost their far values."""
    summed, steps = tuple(domains.sizes), []
    if cut:
        highest = max(int(domains.low[site]) + domains.sizes[site] - 1 for site in cut)
        steps.append(Step(tuple(cut), "cut off", f"above {highest:,} at the most"))
    if summed:
        count = domains.count(summed)
        states = plural(count, "state") if count < 10**15 else f"{count_text(count)} states"
        steps.append(Step(summed, "summed", f"over {states} by {method}", given))
    return steps


def _union(scopes: Iterable[Scope]) -> Scope:
    return tuple(sorted(set().union(*scopes)))
