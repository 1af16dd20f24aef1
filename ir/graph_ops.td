// Every op of the graph dialect, for its one generated header.
include "ir/graph.td"
include "ir/block.td"
include "ir/experts.td"
include "ir/latent.td"
include "ir/recurrent.td"
