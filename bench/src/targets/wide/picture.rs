//! Just enough of PNG to make a picture and to recognise one: squares of 8-bit RGB, with the `Up` filter.

use std::io::Read;

use flate2::read::{ZlibDecoder, ZlibEncoder};
use flate2::{Compression, Crc};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

const SIGNATURE: &[u8] = b"\x89PNG\r\n\x1a\n";
const CHANNELS: usize = 3;
const UP: u8 = 2;

pub struct Picture {
    rows: Vec<Vec<u8>>,
}

impl Picture {
    /// `sample` takes a column, a row and a channel.
    fn new(side: usize, mut sample: impl FnMut(usize, usize, usize) -> usize) -> Picture {
        let row = |y| (0..side * CHANNELS).map(|at| sample(at / CHANNELS, y, at % CHANNELS) as u8).collect();
        Picture { rows: (0..side).map(row).collect() }
    }

    /// Gradients with some noise, which compress about as well as a photograph.
    pub fn grainy(side: usize) -> Picture {
        let mut random = StdRng::seed_from_u64(3);
        Picture::new(side, |x, y, channel| [x, y, x + y][channel] * 120 / side + random.random_range(0..8))
    }

    pub fn halved(&self) -> Picture {
        Picture::new(self.rows.len() / 2, |x, y, channel| {
            let corner = |(right, down): (usize, usize)| {
                usize::from(self.rows[2 * y + down][(2 * x + right) * CHANNELS + channel])
            };
            [(0, 0), (1, 0), (0, 1), (1, 1)].map(corner).iter().sum::<usize>() / 4
        })
    }

    pub fn to_png(&self) -> Vec<u8> {
        let mut data = Vec::new();
        ZlibEncoder::new(&self.filtered()[..], Compression::default()).read_to_end(&mut data).unwrap();
        [self.head(), chunk(b"IDAT", &data), chunk(b"IEND", &[])].concat()
    }

    /// Whether a file holds this very picture.
    pub fn is_in(&self, file: &[u8]) -> bool {
        let Some(mut rest) = file.strip_prefix(&self.head()[..]) else { return false };
        let (mut data, mut filtered) = (Vec::new(), Vec::new());
        while let Some((length, after)) = rest.split_first_chunk()
            && let Some((whole, after)) = after.split_at_checked(4 + u32::from_be_bytes(*length) as usize + 4)
        {
            data.extend(whole[..whole.len() - 4].strip_prefix(b"IDAT").unwrap_or_default());
            rest = after;
        }
        ZlibDecoder::new(&data[..]).read_to_end(&mut filtered).is_ok() && filtered == self.filtered()
    }

    fn head(&self) -> Vec<u8> {
        let side = (self.rows.len() as u32).to_be_bytes();
        // Eight bits, RGB, and the only compression and filtering that there are, with no interlacing.
        [SIGNATURE, &chunk(b"IHDR", &[&side[..], &side, &[8, 2, 0, 0, 0]].concat())].concat()
    }

    fn filtered(&self) -> Vec<u8> {
        let (black, mut bytes) = (vec![0; self.rows[0].len()], Vec::new());
        for (row, above) in self.rows.iter().zip([&black].into_iter().chain(&self.rows)) {
            bytes.push(UP);
            bytes.extend(row.iter().zip(above).map(|(sample, above)| sample.wrapping_sub(*above)));
        }
        bytes
    }
}

fn chunk(kind: &[u8; 4], data: &[u8]) -> Vec<u8> {
    let mut crc = Crc::new();
    crc.update(kind);
    crc.update(data);
    [&(data.len() as u32).to_be_bytes(), kind, data, &crc.sum().to_be_bytes()].concat()
}
