//! The store, the admin API and the dashboard.
