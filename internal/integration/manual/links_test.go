package manual

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const root = "../../.."

var (
	codeBlock   = regexp.MustCompile("(?s)```.*?```")
	linkTarget  = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.*)$`)
	punctuation = regexp.MustCompile(`[^\pL\pN _-]`)
)

func read(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(text)
}

func prose(t *testing.T, path string) string { return codeBlock.ReplaceAllString(read(t, path), "") }

// anchors returns the names that GitHub gives to a page's headings.
func anchors(t *testing.T, path string) (names []string) {
	for _, title := range heading.FindAllStringSubmatch(prose(t, path), -1) {
		names = append(names, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(title[1]), ""), " ", "-"))
	}
	return names
}

func pages(t *testing.T) []string {
	paths, err := filepath.Glob(root + "/docs/*.md")
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	return paths
}

func TestEveryLinkLeadsToAFileAndAHeading(t *testing.T) {
	for _, page := range append(pages(t), root+"/README.md", root+"/CHANGELOG.md", root+"/CONTRIBUTING.md", root+"/bench/README.md") {
		for _, link := range linkTarget.FindAllStringSubmatch(prose(t, page), -1) {
			if strings.Contains(link[1], "://") {
				continue
			}
			file, anchor, _ := strings.Cut(link[1], "#")
			target := page
			if file != "" {
				target = filepath.Join(filepath.Dir(page), file)
			}
			_, err := os.Stat(target)
			if assert.NoError(t, err, "%s links to %s", page, link[1]) && anchor != "" {
				assert.Contains(t, anchors(t, target), anchor, "%s links to %s", page, link[1])
			}
		}
	}
}

func TestReadmeLinksToEveryPage(t *testing.T) {
	readme := prose(t, root+"/README.md")
	for _, page := range pages(t) {
		assert.True(t, strings.Contains(readme, "](docs/"+filepath.Base(page)+")"), "the README has no link to %s", page)
	}
}
