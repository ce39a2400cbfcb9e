# After cc2017-syn, Table 6: training on real clips only, testing on real ones.
role: data_variant
data: {synthesis: {share: 0, n_test: null}}
