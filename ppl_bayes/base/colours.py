"""The colours of every picture."""

# Okabe and Ito's, which readers with any common colour blindness can tell apart.
BLUE, ORANGE, GREEN, RED, GREY = "#0072B2", "#E69F00", "#009E73", "#D55E00", "#808080"
RULE_COLOURS = {"optimal": GREEN, "gibbs": ORANGE, "map": BLUE, "ml": RED}
VERDICT_COLOURS = {"agrees": GREEN, "inconclusive": ORANGE, "disagrees": RED}
SAMPLED, EXACT = "#6BAED6", "#1A1A1A"
