//! The guides show only code that the other tests build and call.

use super::*;

#[test]
fn each_block_of_code_in_a_guide_is_from_the_tested_file_that_is_linked_before_it() {
    for (guide, fence) in [("rust", "rust"), ("javascript", "js"), ("javascript", "ts"), ("python", "python")] {
        let docs = repository().join("docs");
        let page = fs::read_to_string(docs.join(format!("{guide}.md"))).unwrap();
        let starts: Vec<_> = page.match_indices(&format!("```{fence}\n")).map(|(at, text)| at + text.len()).collect();
        assert!(!starts.is_empty(), "no {fence} in {guide}.md");
        for start in starts {
            let block = page[start..].split("```").next().unwrap();
            let link = page[..start].rsplit_once("](../").unwrap().1.split(')').next().unwrap();
            assert!(fs::read_to_string(repository().join(link)).unwrap().contains(block), "{link} lacks:\n{block}");
        }
    }
}
