# For fit, test or predict, Tables 12 and 13: CC2017's first subject alone. Name any other likewise.
role: variant
data: {subjects: [subject1]}
