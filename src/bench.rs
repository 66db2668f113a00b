//! What the benchmarks measure, without the network around it.
