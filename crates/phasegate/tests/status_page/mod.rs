//! The status page in Chromium, and the dashboard and alert rules in Prometheus, all on the real binary.

mod browser;
mod monitoring;
mod page;
mod scene;
