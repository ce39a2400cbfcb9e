"""`prepare cc2017` imports the film data of Wen et al. (2018)."""
