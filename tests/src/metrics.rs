//! Reading Prometheus's text format.

/// One scrape of `/metrics`.
#[derive(Debug)]
pub struct Metrics {
    pub text: String,
}

impl Metrics {
    /// The values of the samples called `name` that have all of `labels`.
    pub fn values(&self, name: &str, labels: &[(&str, &str)]) -> Vec<f64> {
        let samples = self.text.lines().filter_map(|line| line.strip_prefix(name)?.rsplit_once(' '));
        let has = |set: &str, (label, value): &(&str, &str)| {
            ['{', ','].iter().any(|before| set.contains(&format!("{before}{label}=\"{value}\"")))
        };
        samples
            .filter(|(set, _)| (set.is_empty() || set.starts_with('{')) && labels.iter().all(|label| has(set, label)))
            .map(|(_, value)| value.parse().unwrap())
            .collect()
    }

    /// Their sum, which is 0 if there are none yet.
    pub fn sum(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        self.values(name, labels).iter().sum()
    }
}
