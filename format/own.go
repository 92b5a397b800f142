package format

// What natspub and natssub must know of walpipe's own rows, without knowing its database.
const (
	// OwnSchema has the tables through which a main speaks to its workers.
	OwnSchema = "walpipe"
	// CommandTable has the columns kind and body.
	CommandTable = "command"
	// ReceiptKind is the command that answers a worker's transactions.
	ReceiptKind = "receipt"
)

// ReceiptReach is part of a receipt's body.
type ReceiptReach struct {
	// Rewritten names the tables in which the worker updated or deleted. A key that it wrote there may have no row to follow the receipt.
	Rewritten []TableName `json:",omitempty"`
}

// TableName is a table's schema and name.
type TableName struct{ Schema, Table string }
