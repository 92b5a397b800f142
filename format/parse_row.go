package format

import (
	"fmt"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// maxColumns is PostgreSQL's limit for any row. A decoded column can take forty times the memory of its text.
const maxColumns = 1664

type jsonRow []jsonColumn

type jsonColumn struct {
	Name  string         `json:"name"`
	Type  string         `json:"type"`
	Value jsontext.Value `json:"value"`
}

// UnmarshalJSONFrom implements json.UnmarshalerFrom.
func (r *jsonRow) UnmarshalJSONFrom(in *jsontext.Decoder) error {
	if in.PeekKind() != '[' {
		return json.UnmarshalDecode(in, (*[]jsonColumn)(r))
	}
	_, err := in.ReadToken()
	for *r = (jsonRow{}); err == nil && in.PeekKind() != ']'; {
		if len(*r) == maxColumns {
			return fmt.Errorf("the row has more than %d columns", maxColumns)
		}
		*r = append(*r, jsonColumn{})
		err = json.UnmarshalDecode(in, &(*r)[len(*r)-1])
	}
	if err == nil {
		_, err = in.ReadToken()
	}
	return err
}

func unmarshalColumns(in jsonRow) ([]Column, error) {
	columns := make([]Column, len(in))
	for i, c := range in {
		column := Column{Name: c.Name, Type: c.Type, Value: c.Value}
		switch c.Value.Kind() {
		case 'n':
			column.Value = nil
		case 't', 'f':
			column.Kind = Bool
		case '0':
			column.Kind = Number
		case '"':
			text, err := jsontext.AppendUnquote(nil, c.Value)
			if err != nil {
				return nil, err
			}
			column.Kind, column.Value, column.Escaped = String, text, plainPrefix(text) < len(text)
		case '{', '[':
			return nil, fmt.Errorf("the value of column %.80q is a JSON object or array; give PostgreSQL's text for it as a string", c.Name)
		default:
			return nil, fmt.Errorf(`column %.80q has no "value"`, c.Name)
		}
		if c.Name == "" {
			return nil, fmt.Errorf(`column %d has no "name"`, i+1)
		}
		columns[i] = column
	}
	return columns, nil
}
