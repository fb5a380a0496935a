//! Shrinks a PNG or JPEG to fit a square, and answers in the same format.

use std::io::Cursor;

use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, ImageResult};
use wstd::http::{Body, Method, Request, Response, Result};

const USAGE: &str = "POST a PNG or JPEG to /SIZE, as in: curl --data-binary @photo.jpg URL/200 -o small.jpg\n";

#[wstd::http_server]
async fn main(mut request: Request<Body>) -> Result<Response<Body>> {
    if request.method() != Method::POST {
        return reply(200, "text/plain", USAGE);
    }
    let Ok(size @ 1..) = request.uri().path().trim_matches('/').parse() else {
        return reply(400, "text/plain", USAGE);
    };
    match shrink(request.body_mut().contents().await?, size) {
        Ok((format, small)) => reply(200, format.to_mime_type(), small),
        Err(error) => reply(415, "text/plain", format!("{error}\n")),
    }
}

fn shrink(upload: &[u8], size: u32) -> ImageResult<(ImageFormat, Vec<u8>)> {
    let format = image::guess_format(upload)?;
    let mut reader = ImageReader::new(Cursor::new(upload));
    reader.set_format(format);
    let mut decoder = reader.into_decoder()?;
    let orientation = decoder.orientation()?;
    let mut image = DynamicImage::from_decoder(decoder)?;
    if image.width().max(image.height()) > size {
        image = image.thumbnail(size, size);
    }
    // Phones store photos sideways, with a tag that the output won't have.
    image.apply_orientation(orientation);
    let mut small = Cursor::new(Vec::new());
    image.write_to(&mut small, format)?;
    Ok((format, small.into_inner()))
}

fn reply(status: u16, content_type: &str, body: impl Into<Body>) -> Result<Response<Body>> {
    Ok(Response::builder().status(status).header("content-type", content_type).body(body.into())?)
}
