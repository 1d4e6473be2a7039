audit: downstream
title: CoLA, for Table 3
task: acceptability
data: cola
