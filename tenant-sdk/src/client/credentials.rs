//! Which server to talk to, and with which token.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use super::{is_loopback, parse_url};
use crate::toml_file;

/// The file in a server's data folder that holds the operator's token.
pub const OPERATOR_TOKEN_FILE: &str = "operator.token";
/// The file in a server's data folder that holds its admin address.
pub const ADMIN_URL_FILE: &str = "admin.url";

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Credentials {
    pub url: String,
    pub token: String,
}

impl Credentials {
    /// Fills in what was not given from the saved login, and then from the data folder of a local server.
    ///
    /// A token from a file goes only to the server that it came from, whatever URL is given.
    pub fn find(url: Option<String>, token: Option<String>, data: Option<PathBuf>) -> Result<Self> {
        if let (Some(url), Some(token)) = (&url, &token) {
            return Ok(Self { url: url.clone(), token: token.clone() });
        }
        Self::choose(url, token, Self::saved()?, &data.map_or_else(default_data_folder, Ok)?)
    }

    fn choose(url: Option<String>, token: Option<String>, saved: Option<Self>, data: &Path) -> Result<Self> {
        let local = local_url(data);
        let url = url.or_else(|| saved.as_ref().map(|saved| saved.url.clone())).unwrap_or_else(|| local.clone());
        let server = parse_url(&url)?;
        let token = match (token, saved) {
            (Some(token), _) => token,
            (None, Some(saved)) if parse_url(&saved.url)? == server => saved.token,
            _ if is_loopback(&server) || parse_url(&local)? == server => {
                let path = data.join(OPERATOR_TOKEN_FILE);
                fs::read_to_string(&path).with_context(|| {
                    let advice =
                        "start `linguine serve`, give its --data, set LINGUINE_TOKEN, or run `linguine login URL`";
                    format!("there is no token: {advice}. Cannot read {}", path.display())
                })?
            }
            _ => bail!("there is no token for {server}: set LINGUINE_TOKEN, or run `linguine login {server}`"),
        };
        Ok(Self { url, token })
    }

    /// The file that `linguine login` writes.
    pub fn path() -> Result<PathBuf> {
        Ok(dirs::config_dir().context("there is no home folder: set HOME")?.join("linguine/login.toml"))
    }

    fn saved() -> Result<Option<Self>> {
        let path = Self::path()?;
        Ok(path.exists().then(|| toml_file::read(&path)).transpose()?)
    }

    /// Keeps these credentials for later commands.
    pub fn save(&self) -> Result<()> {
        let path = Self::path()?;
        path.parent().map(fs::create_dir_all).transpose()?;
        write_private(&path, toml::to_string(self)?.as_bytes())
            .with_context(|| format!("cannot write {}", path.display()))?;
        Ok(())
    }
}

/// The admin address of the server that uses the folder `data`, or the default one if none has yet.
pub fn local_url(data: &Path) -> String {
    fs::read_to_string(data.join(ADMIN_URL_FILE)).unwrap_or_else(|_| "http://127.0.0.1:8081".into())
}

/// Where a server keeps its data unless told otherwise.
pub fn default_data_folder() -> Result<PathBuf> {
    Ok(dirs::data_dir().context("there is no home folder: pass --data DIR")?.join("linguine"))
}

/// Replaces a file, wholly or not at all, with one that only its owner can read. Returns its length.
pub fn write_private(path: &Path, mut contents: impl io::Read) -> io::Result<u64> {
    let path = std::path::absolute(path)?;
    let folder = path.parent().unwrap_or(&path);
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    let length = io::copy(&mut contents, &mut file)?;
    file.flush()?;
    file.as_file().sync_all()?;
    file.persist(&path)?;
    fs::File::open(folder)?.sync_all()?;
    Ok(length)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_token_is_never_chosen_for_another_server() {
        let data = tempfile::tempdir().unwrap();
        fs::write(data.path().join(OPERATOR_TOKEN_FILE), "local").unwrap();
        let token_for = |url: &str| {
            let saved = Credentials { url: "https://admin.example".into(), token: "saved".into() };
            Credentials::choose(Some(url.into()), None, Some(saved), data.path()).ok().map(|chosen| chosen.token)
        };
        assert_eq!(token_for("https://ADMIN.example/").as_deref(), Some("saved"));
        assert_eq!(token_for("http://127.0.0.1:8081").as_deref(), Some("local"));
        assert_eq!(token_for("https://other.example"), None);
        assert_eq!(token_for("http://admin.example"), None);
    }
}
