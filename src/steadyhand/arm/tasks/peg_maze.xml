<!--
  Corridors are 4 cm wide and the ball 2 cm. Seen from above, with the arm at the bottom (y to the left):

      +---+---+---+---+
      |           |   |
      +   +===+   +   +
      |       | G |   |
      +   +===+===+   +
      |             S |
      +---+---+---+---+

  Both side passages end next to the goal. The hood stops the peg's knob while the ball's centre is
  15 mm below the top of the walls.
-->
<mujoco model="peg-maze">
  <include file="bench.xml"/>
  <worldbody>
    <body name="maze" pos=".6 0 .15" childclass="solid">
      <geom name="floor" pos="0 0 -.075" size=".08 .105 .075" rgba=".85 .82 .75 1"/>
      <geom name="hood" class="glass" pos="0 0 .15" size=".08 .105 .005"/>
      <geom class="decor" pos=".075 .1 .095" size=".003 .003 .05"/>
      <geom class="decor" pos=".075 -.1 .095" size=".003 .003 .05"/>
      <geom pos="-.075 0 .0225" size=".005 .105 .0225"/>
      <geom pos=".075 0 .0225" size=".005 .105 .0225"/>
      <geom pos="0 -.1 .0225" size=".07 .005 .0225"/>
      <geom pos="0 .1 .0225" size=".07 .005 .0225"/>
      <geom pos="-.025 .005 .0225" size=".005 .05 .0225"/>
      <geom pos=".02 -.05 .0225" size=".05 .005 .0225"/>
      <geom pos="0 0 .0225" size=".02 .005 .0225"/>
      <geom pos=".025 .025 .0225" size=".005 .03 .0225"/>
      <site name="start" type="box" pos="-.05 -.075 .02" size=".008 .008 .008" group="4"/>
      <site name="goal" pos="0 -.025 .02" size=".015" rgba=".1 .8 .2 .6"/>
    </body>
    <body name="ceiling" pos=".6 0 .212"><geom class="ceiling" size=".08 .105 .02"/></body>
    <camera name="whole" pos="1.25 -.95 .85" xyaxes=".73 .68 0 -.27 .29 .92"/>
    <camera name="close" pos=".76 0 .5" xyaxes="0 1 0 -.9 0 .43"/>
  </worldbody>
  <keyframe>
    <key name="home" qpos="0 -0.2338 0 -2.6980 0 2.4642 0"/>
  </keyframe>
</mujoco>
