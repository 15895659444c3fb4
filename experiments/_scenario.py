"""Runs one lecture scenario: prints its claims, and draws its picture."""

import argparse
from pathlib import Path

import ppl_bayes as pb


def main(name: str) -> None:
    scenario = pb.load_scenario(name)
    parser = argparse.ArgumentParser(description=scenario.question)
    parser.add_argument("--out", type=Path, default=Path("results"), help="folder for the picture")
    out = parser.parse_args().out
    print(f"{scenario.title}\n{scenario.question}\n\n{scenario.claims().to_string(index=False)}")
    out.mkdir(parents=True, exist_ok=True)
    scenario.plot().savefig(out / f"{name}.png", dpi=200)
    print(f"\nThe picture is {out / name}.png")
