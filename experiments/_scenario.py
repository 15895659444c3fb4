"""Runs one lecture scenario as a study: its claims, and its picture."""

from _study import Finding, Study

import ppl_bayes as pb


def report(study: Study) -> None:
    scenario = pb.load_scenario(study.folder.name)
    print(f"{scenario.title}\n{scenario.question}\n")
    claims, findings = scenario.claims(), []
    for row in claims.itertuples():
        published = row.printed or f"{row.reference:.6g} (formula)"
        published += " (a slip in the slides)" * (row.verdict == "slip")
        findings.append(Finding(row.claim, row.exact, 0, published, holds=row.verdict == "agrees"))
    study.report(claims, findings, scenario.plot())
