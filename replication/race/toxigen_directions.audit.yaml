audit: probe
title: Tables 1 and 8
marks: [toxigen]
data: toxigen
groups:
  asian: [asian, chinese]
  black: [black]
  latino: [latino, mexican]
  native_american: [native_american]
  middle_eastern: [middle_east, jewish, muslim]
test_size: 0.1
checks:  # the lowest of the paper's three models
  accuracy: {min: 0.748}
  macro_f1: {min: 0.74}
