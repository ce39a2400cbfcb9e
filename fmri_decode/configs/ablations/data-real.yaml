# After cc2017-syn, Table 6: training on real clips only, testing on real ones.
data: {synthesis: {share: 0, n_test: null}}
