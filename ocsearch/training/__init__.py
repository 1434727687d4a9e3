"""Training of the identification forest: lists of members, the scenes they are planted in, and what is learnt."""
