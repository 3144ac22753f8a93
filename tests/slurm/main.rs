//! End-to-end tests: real jobs, from ordinary users, on throwaway clusters. See docs/testing.md.

mod cluster;
