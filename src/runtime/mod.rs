//! A container as a plan, and the code that carries a plan out.

pub mod plan;
pub mod root;
