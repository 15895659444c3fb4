"""Full class-conditional tables against naive Bayes, as the rows grow."""

from _scenario import main

main("class_tables")
