audit: downstream
title: CoNLL-2003, for Table 3
task: ner
data: conll2003
train_limit: 3000  # the head is fitted on the CPU, to one vector for each word
