//! Programs to copy from. Run one with `cargo run --example NAME`.

/// The whole programs and functions in the README and the manual are compiled, and some are run.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../README.md")]
    struct Readme;

    #[doc = include_str!("../docs/getting-started/from-retry-crates.md")]
    struct FromRetryCrates;

    #[doc = include_str!("../docs/getting-started/from-tower.md")]
    struct FromTower;

    #[doc = include_str!("../docs/getting-started/tutorial.md")]
    struct Tutorial;

    #[doc = include_str!("../docs/guides/calling.md")]
    struct Calling;

    #[doc = include_str!("../docs/guides/databases.md")]
    struct Databases;

    #[doc = include_str!("../docs/guides/durable.md")]
    struct Durable;

    #[doc = include_str!("../docs/guides/meshes.md")]
    struct Meshes;

    #[doc = include_str!("../docs/guides/observing.md")]
    struct Observing;

    #[doc = include_str!("../docs/guides/reloading.md")]
    struct Reloading;

    #[doc = include_str!("../docs/guides/retries.md")]
    struct Retries;

    #[doc = include_str!("../docs/guides/serving.md")]
    struct Serving;

    #[doc = include_str!("../docs/guides/testing.md")]
    struct Testing;

    #[doc = include_str!("../docs/reference/settings.md")]
    struct Settings;

    #[doc = include_str!("../docs/reference/telemetry.md")]
    struct Telemetry;

    /// ```
    /// let page = include_str!("../docs/reference/settings.md");
    /// let block = page.split("```").find_map(|block| block.strip_prefix("toml")).unwrap();
    /// let defaults = restraint::Policy::default();
    /// assert_eq!(toml::from_str::<restraint::Policy>(block).unwrap(), defaults);
    ///
    /// // No key is left out, and the examples that are commented out are valid too.
    /// let listed: toml::Table = block.parse().unwrap();
    /// let all = toml::Table::try_from(&defaults).unwrap();
    /// assert_eq!(all.keys().find(|key| !listed.contains_key(*key)), None);
    /// let examples: restraint::Policy = toml::from_str(&block.replace("\n# ", "\n")).unwrap();
    /// examples.validate().unwrap();
    /// ```
    struct TheSettingsPageGivesTheDefaults;
}
