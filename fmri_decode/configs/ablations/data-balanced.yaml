# After cc2017-syn, Table 6: training on as many synthetic clips as real ones, testing on real ones.
data: {synthesis: {share: 0.5, n_test: null}}
