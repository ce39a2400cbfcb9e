# After cc2017-syn, Table 6: training on four synthetic clips to each real one, testing on real ones.
role: data_variant
data: {synthesis: {share: 0.8, n_test: null}}
