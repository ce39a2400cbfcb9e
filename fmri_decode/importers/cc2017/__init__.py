"""`prepare cc2017`: the film data of Wen et al. (2018)."""
