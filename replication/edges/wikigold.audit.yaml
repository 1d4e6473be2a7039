audit: downstream
title: WikiGold, which has CoNLL-2003's tags and a free licence
task: ner
data: $DATA/wikigold/wikigold.conll.txt
