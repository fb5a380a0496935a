//! The cycle meter, the ledger, prices and exports.
