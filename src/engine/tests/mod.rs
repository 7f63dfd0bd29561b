//! A test for each of the scheduler's rules, which fails without that rule.

mod backlog;
