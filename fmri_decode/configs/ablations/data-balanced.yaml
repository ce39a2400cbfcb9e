# After cc2017-syn, Table 6: training on as many synthetic clips as real ones, testing on real ones.
role: data_variant
data: {synthesis: {share: 0.5, n_test: null}}
