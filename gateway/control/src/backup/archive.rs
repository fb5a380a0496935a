//! The backup file, which is the same for either store.
//!
//! After [`MAGIC`] come frames, each a little-endian `u32` length and a postcard-encoded [`Frame`]. The last holds the
//! SHA-256 of the frames before it.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tokio::fs::File;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader, BufWriter};

use crate::error::{Error, Result, refusal, refuse};

const MAGIC: &[u8; 18] = b"linguine backup 1\n";
/// Well above any row.
const MAX_FRAME_BYTES: u32 = 256 << 20;
const BUFFER_BYTES: usize = 1 << 20;

#[derive(Serialize, Deserialize)]
pub enum Frame {
    /// The number of migrations that the store had.
    Schema(usize),
    /// The table and columns of the rows that follow.
    Table(String, Vec<String>),
    Row(Vec<Value>),
    End([u8; 32]),
}

#[derive(Serialize, Deserialize)]
pub enum Value {
    Null,
    Integer(i64),
    Text(String),
    Blob(Vec<u8>),
}

pub struct Writer {
    file: BufWriter<File>,
    digest: Sha256,
}

impl Writer {
    pub async fn new(file: File) -> Result<Self> {
        let mut file = BufWriter::with_capacity(BUFFER_BYTES, file);
        file.write_all(MAGIC).await?;
        Ok(Self { file, digest: Sha256::new() })
    }

    pub async fn write(&mut self, frame: &Frame) -> Result<()> {
        let bytes = postcard::to_stdvec(frame).map_err(anyhow::Error::new)?;
        self.digest.update(&bytes);
        self.file.write_u32_le(bytes.len() as u32).await?;
        Ok(self.file.write_all(&bytes).await?)
    }

    pub async fn finish(mut self) -> Result<File> {
        self.write(&Frame::End(self.digest.clone().finalize().into())).await?;
        self.file.flush().await?;
        Ok(self.file.into_inner())
    }
}

pub struct Reader {
    file: BufReader<File>,
    digest: Sha256,
}

pub fn damaged() -> Error {
    refusal!(UNPROCESSABLE_ENTITY, "the backup is damaged or cut short, and nothing was changed: use another copy")
}

impl Reader {
    pub async fn new(file: File) -> Result<Self> {
        let (mut file, mut magic) = (BufReader::with_capacity(BUFFER_BYTES, file), [0; MAGIC.len()]);
        if file.read_exact(&mut magic).await.is_err() || &magic != MAGIC {
            refuse!(
                UNPROCESSABLE_ENTITY,
                "this is not a backup: give a file that `linguine backup` wrote, uncompressed"
            );
        }
        Ok(Self { file, digest: Sha256::new() })
    }

    /// The next frame, or none at the end of a whole file.
    pub async fn read(&mut self) -> Result<Option<Frame>> {
        let length = self.file.read_u32_le().await.ok().filter(|&length| length <= MAX_FRAME_BYTES);
        let mut bytes = vec![0; length.ok_or_else(damaged)? as usize];
        self.file.read_exact(&mut bytes).await.map_err(|_| damaged())?;
        match postcard::from_bytes(&bytes).map_err(|_| damaged())? {
            Frame::End(digest) if digest == <[u8; 32]>::from(self.digest.clone().finalize()) => Ok(None),
            Frame::End(_) => Err(damaged()),
            frame => {
                self.digest.update(&bytes);
                Ok(Some(frame))
            }
        }
    }
}
