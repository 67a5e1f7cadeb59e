package main

import (
	"errors"
	"fmt"
	"image/color"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
)

var panels = []struct {
	workload string
	metric   metric
	title    string
}{
	{"solo", rate, "1 caller, free keys\nlocks per second (more is better)"},
	{"spread", rate, "256 callers, free keys\nlocks per second (more is better)"},
	{"handoff", handOver, "From Unlock to the next holder\nmedian µs (less is better)"},
	{"hot", tailWait, "32 callers, one key\np99 wait in ms (less is better)"},
}

// drawChart shows each library at its best setting for each panel.
func drawChart(all []results, path string) error {
	plot.DefaultFont.Variant, plotter.DefaultFont.Variant = "Sans", "Sans"
	var plots []*plot.Plot
	for _, panel := range panels {
		i := slices.IndexFunc(all, func(r results) bool { return r.name == panel.workload })
		if i < 0 {
			return fmt.Errorf("the chart needs the workload %s", panel.workload)
		}
		p, err := bars(all[i], panel.metric)
		if err != nil {
			return err
		}
		p.Title.Text = panel.title
		plots = append(plots, p)
	}
	canvas, err := draw.NewFormattedCanvas(9*vg.Inch, 4.2*vg.Inch, strings.TrimPrefix(filepath.Ext(path), "."))
	if err != nil {
		return err
	}
	const pad = vg.Inch / 5
	tiles := draw.Tiles{Rows: 2, Cols: 2, PadX: pad, PadY: 2 * pad, PadTop: pad, PadBottom: pad, PadLeft: pad, PadRight: pad}
	for i, p := range plots {
		p.Draw(tiles.At(draw.New(canvas), i%2, i/2))
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	_, err = canvas.WriteTo(file)
	return errors.Join(err, file.Close())
}

func bars(r results, m metric) (*plot.Plot, error) {
	p := plot.New()
	families := []string{"rueidislock", "bsm", "redsync", ours}
	var labels plotter.XYLabels
	for i, family := range families {
		value, _ := r.best(m, family)
		bar, err := plotter.NewBarChart(plotter.Values{value}, vg.Points(16))
		if err != nil {
			return nil, err
		}
		bar.Horizontal, bar.XMin, bar.LineStyle.Width, bar.Color = true, float64(i), 0, color.Gray{Y: 175}
		if family == ours {
			bar.Color = color.RGBA{R: 200, G: 45, B: 35, A: 255}
		}
		p.Add(bar)
		labels.XYs, labels.Labels = append(labels.XYs, plotter.XY{X: value, Y: float64(i)}), append(labels.Labels, format(value))
	}
	text, err := plotter.NewLabels(labels)
	if err != nil {
		return nil, err
	}
	text.Offset = vg.Point{X: 4, Y: -3}
	p.Add(text)
	p.NominalY(families...)
	p.HideX()
	p.X.Max *= 1.1
	p.Title.Padding = 6
	return p, nil
}
