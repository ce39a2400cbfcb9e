# After cc2017-syn, Table 6: training on synthetic clips only, testing on real ones.
role: data_variant
data: {synthesis: {share: 1, n_test: null}}
