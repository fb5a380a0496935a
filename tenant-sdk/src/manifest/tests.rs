use super::*;

fn parse(text: &str) -> Result<Manifest, String> {
    toml_file::parse(text, Manifest::FILE).map_err(|error| error.to_string())
}

/// The manifest that the manual shows.
fn documented() -> &'static str {
    let page = include_str!("../../../docs/manifest.md");
    page.split("```toml\n").nth(1).unwrap().split("```").next().unwrap()
}

#[test]
fn only_the_name_is_needed() {
    assert_eq!(parse("name = 'a'").unwrap(), Manifest::named("a".parse().unwrap()));
    assert!(parse("").unwrap_err().contains("`name`"));
}

#[test]
fn the_documented_manifest_sets_every_key() {
    let manifest = parse(documented()).unwrap();
    assert_eq!(manifest.limits.cpu, Some(Span(std::time::Duration::from_millis(50))));
    assert_eq!(manifest.limits.memory, Some(Size(64 << 20)));
    assert_eq!(manifest.env["GREETING"], "hello");
    assert_eq!(manifest.allow[1].to_string(), "https://*.example.org");
    assert_eq!(parse(&toml::to_string(&manifest).unwrap()).unwrap(), manifest);
}

#[test]
fn a_byte_order_mark_and_crlf_change_nothing() {
    let windows = format!("\u{feff}{}", documented().replace('\n', "\r\n"));
    assert_eq!(parse(&windows), parse(documented()));
}

#[test]
fn a_mistake_shows_its_line_and_the_fix() {
    for (lines, fix) in [
        ("pubilc = true", "did you mean `public`?"),
        ("cpu = '5ms'", "nearest [table]"),
        ("[limit]", "did you mean `limits`?"),
        ("[limits]\ncpu = 50", "\"50ms\""),
        ("[limits]\ncpu = 50ms", "cpu = \"50ms\""),
        ("[limits]\ncpu = 50 ms", "cpu = \"50 ms\""),
        ("[limits]\ncpu = '10us'", "\"100us\""),
        ("[limits]\nmemory = '64'", "\"64MiB\""),
        ("main = “a.js”", "straight"),
        ("main: a.js", "KEY = VALUE"),
        ("public = 'no'", "true or false"),
        ("public = False", "true or false"),
        ("cron = '* * * * *'", "cron = ['* * * * *']"),
        ("cron = ['* * * *']", "MINUTE HOUR"),
        ("cron = ['0 0 30 2 *']", "never fires"),
        ("allow = ['example.com']", "\"https://example.com\""),
        ("allow = ['https://example.com/v1']", "write \"https://example.com\""),
        ("buckets = ['My_Cache']", "\"my-cache\""),
        ("warmup = ['health']", "slash"),
        ("[env]\n'A-B' = 'c'", "underscores"),
        ("[env]\nV = 1.10", "V = \"1.10\""),
        ("[env]\npublic = false", "move it above"),
        ("[env]\nallow = []", "move it above"),
    ] {
        let error = parse(&format!("name = 'a'\n{lines}\n")).unwrap_err();
        let place = format!("linguine.toml:{}:", 1 + lines.lines().count());
        assert!(error.contains(fix) && error.contains(&place), "{lines}\n{error}");
    }
}

#[test]
fn a_rule_covers_its_own_origin_and_no_other() {
    let permits = |rule: &str, https, host, port| rule.parse::<AllowRule>().unwrap().permits(https, host, port);
    assert!(permits("HTTPS://Api.Example.com/", true, "API.example.com.", 443));
    assert!(!permits("https://api.example.com", false, "api.example.com", 443));
    assert!(!permits("https://api.example.com", true, "api.example.com", 8443));
    assert!(!permits("https://example.com", true, "api.example.com", 443));
    assert!(permits("https://*.example.org", true, "a.b.example.org", 443));
    for host in ["example.org", ".example.org", "badexample.org", "a.example.org.test", "a.test/.example.org"] {
        assert!(!permits("https://*.example.org", true, host, 443), "{host}");
    }
    assert!(permits("http://[::1]:*", false, "[0::1]", 9));
    assert!(permits("https://*", true, "example.com", 443));
    for rule in ["ftp://a", "https://", "https://a*.b", "https://*.*.b", "https://u@a", "https://a:0", "https://*.1.2"]
    {
        assert!(rule.parse::<AllowRule>().is_err(), "{rule}");
    }
}

#[test]
fn a_schedule_fires_on_whole_seconds_in_utc() {
    let next = |cron: &str, after: &str| cron.parse::<Schedule>().unwrap().next_after(after.parse().unwrap()).unwrap();
    assert_eq!(next("*/5  * * * *", "2026-01-01T00:05:00.5Z").to_string(), "2026-01-01T00:10:00Z");
    assert_eq!(next("@daily", "2026-01-01T00:00:00Z").to_string(), "2026-01-02T00:00:00Z");
    assert_eq!(next("* * * * * *", "2026-01-01T00:00:00.9Z").to_string(), "2026-01-01T00:00:01Z");
}
